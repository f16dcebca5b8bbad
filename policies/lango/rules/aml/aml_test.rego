package lango.rules.aml_test

import data.lango.rules.aml

profile := {"max_payments_per_minute": 60, "limits": {"KES": {
	"hitl_amount_threshold_minor": 100,
	"aml_daily_limit_minor": 1000,
	"first_payee_from_minor": 10,
	"split_from_minor": 50,
}}}

call(direction, amount_minor, history) := {
	"profile": profile,
	"payment": {"currency": "KES", "amount_minor": amount_minor, "direction": direction},
	"history": history,
}

findings(document) := found if {
	blocks := aml.block with input as document
	escalations := aml.escalate with input as document
	found := {finding.code | some finding in (blocks | escalations)}
}

test_reaching_the_daily_limit_passes if {
	findings(call("out", 1, {"agent_today_minor": 999, "payee_today_minor": 999})) == set()
}

test_the_daily_limit_binds_agent_and_payee_in_both_directions if {
	findings(call("out", 2, {"agent_today_minor": 999, "payee_today_minor": 0})) == {"AML_LIMIT"}
	findings(call("in", 2, {"agent_today_minor": 0, "payee_today_minor": 999})) == {"AML_LIMIT"}
}

test_the_sixty_first_payment_of_a_minute_is_blocked if {
	findings(call("out", 1, {"payments_last_minute": 59})) == set()
	findings(call("out", 1, {"payments_last_minute": 60})) == {"VELOCITY_LIMIT"}
}

test_parts_that_add_up_to_the_threshold_are_a_split if {
	findings(call("out", 99, {"payee_today_minor": 0})) == set()
	findings(call("out", 50, {"payee_today_minor": 49})) == set()
	findings(call("out", 50, {"payee_today_minor": 50})) == {"SPLIT_PAYMENT"}
}

test_a_small_payment_or_a_reviewed_one_is_no_split if {
	findings(call("out", 49, {"payee_today_minor": 99})) == set()
	findings(call("out", 100, {"payee_today_minor": 99})) == set()
}

test_a_new_payee_is_asked_about_from_the_figure if {
	findings(call("out", 9, {"payee_is_new": true})) == set()
	findings(call("out", 10, {"payee_is_new": true})) == {"FIRST_TIME_PAYEE"}
	findings(call("out", 10, {"payee_is_new": false})) == set()
	findings(call("in", 10, {"payee_is_new": true})) == set()
}

test_a_call_without_a_payment_is_left_alone if findings({"profile": profile, "history": {"repeats": 0}}) == set()

test_small_parts_cannot_take_the_unreviewed_day_to_the_threshold if {
	findings(call("out", 1, {"payee_today_minor": 98, "payee_unreviewed_minor": 98})) == set()
	findings(call("out", 1, {"payee_today_minor": 99, "payee_unreviewed_minor": 99})) == {"SPLIT_PAYMENT"}
}

test_a_token_payment_does_not_make_a_payee_known_on_its_first_day if {
	findings(call("out", 8, {"payee_is_new_today": true, "payee_today_minor": 1})) == set()
	findings(call("out", 9, {"payee_is_new_today": true, "payee_today_minor": 1})) == {"FIRST_TIME_PAYEE"}
	findings(call("out", 9, {"payee_is_new_today": false, "payee_today_minor": 1})) == set()
}

test_a_changed_or_differing_name_is_held if {
	some changed in aml.escalate with input as {"history": {"payee_name": "A B", "payee_name_changed": true}}
	changed.code == "PAYEE_NAME_CHANGED"
	some differing in aml.escalate with input as {"history": {"payee_name": "A B", "payee_name_differs": true}}
	differing.code == "PAYEE_NAME_MISMATCH"
	count(aml.escalate) == 0 with input as {"history": {"payee_name": "A B", "stated_name": "B A"}}
}
