package lango.rules.dotted_heads

limits.kes.single := 45000

limits.kes.double := limits.kes.single * 2

escalate contains {"code": "SINGLE", "message": "Single."} if input.payment.amount_minor > limits.kes.single

block contains {"code": "DOUBLE", "message": "Double."} if input.payment.amount_minor > limits.kes.double
