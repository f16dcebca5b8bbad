package lango.rules.implicit_test

import data.lango.rules.implicit

counts(tool) := [blocks, escalations] if {
	blocks := count(implicit.block) with input as {"tool": tool}
	escalations := count(implicit.escalate) with input as {"tool": tool}
}

test_paying_an_unstated_amount_is_blocked if counts({"effect": "pay", "implicit_amount": true}) == [1, 0]

test_a_standing_order_goes_to_a_person if counts({"effect": "collect", "implicit_amount": true}) == [0, 1]

test_fees_go_to_a_person if counts({"effect": "write", "implicit_amount": true}) == [0, 1]

test_a_stated_amount_is_left_alone if counts({"effect": "pay", "implicit_amount": false}) == [0, 0]

test_a_mistyped_flag_counts_as_set if counts({"effect": "pay", "implicit_amount": "no"}) == [1, 0]
