# Refused: use `sprintf`
package lango.rules.template

block contains {"code": "AGENT", "message": $"{input.agent.id} may not pay."} if input.payment
