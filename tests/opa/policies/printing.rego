# Refused: see `lango policy eval`
package lango.rules.printing

block contains {"code": "DEBUG", "message": "Debug."} if print(input.agent.id)
