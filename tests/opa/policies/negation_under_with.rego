package lango.rules.negation_under_with

amount := input.payment.amount_minor

waive_approval contains {"code": "SMALL", "message": "Small."} if not amount > 45000 with input.tool.name as "pay"
