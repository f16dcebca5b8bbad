# Refused: `input.agent.claims`
package lango.rules.token

block contains {"code": "SUBJECT", "message": "Subject."} if io.jwt.decode(input.arguments.token)[1].sub != input.agent.id
