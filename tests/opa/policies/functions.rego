package lango.rules.functions

limit("KES") := 5000000

limit("USD") := 50

default risk(_) := 0

risk(payee) := 2 if startswith(payee, "shortcode:")

over(payment) if payment.amount_minor > limit(payment.currency)

block contains {"code": "OVER", "message": "Over."} if over(input.payment)

escalate contains {"code": "RISKY", "message": "Risky."} if risk(input.payment.payee) > 1
