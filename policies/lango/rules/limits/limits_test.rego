package lango.rules.limits_test

import data.lango.rules.limits

profile := {"limits": {"KES": {"hitl_amount_threshold_minor": 100, "per_payment_minor": 300}}}

blocks(payment) := {finding.code | some finding in limits.block with input as {"profile": profile, "payment": payment}}

escalations(payment) := {finding.code |
	some finding in limits.escalate with input as {"profile": profile, "payment": payment}
}

kes(amount_minor) := {"currency": "KES", "amount_minor": amount_minor}

test_the_limit_itself_passes if blocks(kes(300)) == set()

test_one_minor_unit_more_is_blocked if blocks(kes(301)) == {"PAYMENT_LIMIT"}

test_a_missing_amount_is_blocked if blocks({"currency": "KES"}) == {"PAYMENT_LIMIT"}

test_a_mistyped_amount_is_blocked if {
	blocks(kes("1")) == {"PAYMENT_LIMIT"}
	blocks(kes(null)) == {"PAYMENT_LIMIT"}
}

test_another_currency_is_blocked if blocks({"currency": "USD", "amount_minor": 1}) == {"CURRENCY_NOT_IN_PROFILE"}

test_a_missing_currency_is_blocked if blocks({"amount_minor": 1}) == {"CURRENCY_NOT_IN_PROFILE"}

test_review_starts_at_the_threshold if {
	escalations(kes(99)) == set()
	escalations(kes(100)) == {"ENHANCED_REVIEW"}
}

test_review_takes_two_people if {
	asked := {finding.approvals | some finding in limits.escalate with input as {"profile": profile, "payment": kes(201)}}
	asked == {2}
}

test_a_call_without_a_payment_is_left_alone if {
	count(limits.block) == 0 with input as {"profile": profile}
	count(limits.escalate) == 0 with input as {"profile": profile}
}
