# METADATA
# title: Amounts
# description: Caps one payment, and asks two people about a large one. The figures are the profile's.
package lango.rules.limits

figures := input.profile.limits[input.payment.currency]

block contains {"code": "CURRENCY_NOT_IN_PROFILE", "message": "The profile has no limits for this currency."} if {
	input.payment
	not figures
}

block contains {"code": "PAYMENT_LIMIT", "message": "The amount is above the profile's limit for one payment."} if {
	input.payment
	figures
	not within_limit
}

escalate contains {
	"code": "ENHANCED_REVIEW",
	"message": "The amount is at or above the profile's review threshold, so it takes two people.",
	"approvals": 2,
} if {
	input.payment.amount_minor >= figures.hitl_amount_threshold_minor
}

# Stated the positive way round, so that a missing or mistyped amount blocks.
within_limit if {
	is_number(input.payment.amount_minor)
	input.payment.amount_minor <= figures.per_payment_minor
}
