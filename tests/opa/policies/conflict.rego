# Blocks: two different values
package lango.rules.conflict

level := 1 if input.payment.amount_minor > 1000

level := 2 if input.payment.amount_minor > 1000000

escalate contains {"code": "LEVEL", "message": "Level."} if level > 0
