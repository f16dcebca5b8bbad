# Run with `lango policy test`.
package lango.rules.large_payouts_test

import data.lango.rules.large_payouts

payout(amount_minor) := {"payment": {"direction": "out", "currency": "KES", "amount_minor": amount_minor}}

test_a_large_payout_takes_two_people if {
	some finding in large_payouts.escalate with input as payout(2000001)
	finding.approvals == 2
}

test_the_limit_itself_is_not_large if {
	count(large_payouts.escalate) == 0 with input as payout(2000000)
}
