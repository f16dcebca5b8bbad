package lango.rules.repeats_test

import data.lango.rules.repeats

call(history) := {"history": history, "profile": {"max_repeats_per_hour": 3}}

test_a_twin_is_named_to_the_approver if {
	some finding in repeats.escalate with input as call({"twin": {"id": "c1", "state": "unknown"}, "repeats": 1})
	finding == {"code": "POSSIBLE_DUPLICATE", "message": "This looks like a repeat of call c1, which was unknown at this check."}
}

test_a_twin_without_details_still_escalates if count(repeats.escalate) == 1 with input as call({"twin": {}})

test_no_twin_no_escalation if count(repeats.escalate) == 0 with input as call({"repeats": 2})

test_the_last_allowed_repeat_passes if count(repeats.block) == 0 with input as call({"repeats": 2})

test_the_next_is_blocked if count(repeats.block) == 1 with input as call({"repeats": 3})

test_a_mistyped_count_is_blocked if count(repeats.block) == 1 with input as call({"repeats": "1"})

test_another_agents_twin_is_held_without_details if {
	some finding in repeats.escalate with input as call({"twin_by_another_agent": true})
	finding == {"code": "POSSIBLE_DUPLICATE", "message": "This payment may have been made already."}
}

test_a_payment_after_a_denial_is_held if {
	some finding in repeats.escalate with input as call({"payee_was_denied": true})
	finding.code == "RECENT_DENIAL"
	count(repeats.escalate) == 0 with input as call({"payee_was_denied": false})
}

test_the_same_payment_twice_in_a_list_is_held if {
	some finding in repeats.escalate with input as call({"twin_in_list": true})
	finding.code == "POSSIBLE_DUPLICATE"
}
