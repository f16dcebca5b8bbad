package lango.rules.what_if

large if input.payment.amount_minor > 45000

escalate contains {"code": "DOUBLED_IS_LARGE", "message": "Doubled is large."} if {
	doubled := input.payment.amount_minor * 2
	large with input.payment.amount_minor as doubled
}

waive_approval contains {"code": "NOT_LARGE", "message": "Not large."} if not large with input.payment.currency as "KES"

over_cap if input.payment.amount_minor > data.cap

block contains {"code": "CAP", "message": "Cap."} if over_cap with input.tool.name as "pay"
