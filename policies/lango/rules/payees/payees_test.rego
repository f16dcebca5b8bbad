package lango.rules.payees_test

import data.lango.rules.payees

out(payee) := {"payment": {"direction": "out", "payee": payee}}

with_block_list(call) := {finding.code |
	some finding in payees.block with input as call with data.blocked_payees as ["+254700000666", "shortcode:400200"]
}

with_allow_list(call, list) := {finding.code |
	some finding in payees.block with input as call with data.allowed_payees as list
}

test_a_listed_payee_is_blocked if with_block_list(out("+254700000666")) == {"PAYEE_BLOCKED"}

test_another_payee_is_not if with_block_list(out("+254700000667")) == set()

test_an_account_covers_its_subaccounts if {
	with_block_list(out("shortcode:400200/INV7")) == {"PAYEE_BLOCKED"}
	with_block_list(out("shortcode:4002001")) == set()
}

test_money_is_not_collected_from_a_blocked_payee if {
	with_block_list({"payment": {"direction": "in", "payee": "+254700000666"}}) == {"PAYEE_BLOCKED"}
}

test_an_allow_list_admits_only_its_payees if {
	with_allow_list(out("+254712345678"), ["+254712345678"]) == set()
	with_allow_list(out("+254712345679"), ["+254712345678"]) == {"PAYEE_NOT_ALLOWED"}
}

test_an_empty_allow_list_admits_nobody if with_allow_list(out("+254712345678"), []) == {"PAYEE_NOT_ALLOWED"}

test_a_missing_payee_is_not_on_the_allow_list if {
	with_allow_list({"payment": {"direction": "out"}}, ["+254712345678"]) == {"PAYEE_NOT_ALLOWED"}
}

test_an_allow_list_does_not_limit_who_may_pay_us if {
	with_allow_list({"payment": {"direction": "in", "payee": "+254712345679"}}, []) == set()
}

test_without_lists_nobody_is_blocked if count(payees.block) == 0 with input as out("+254700000666")

test_a_blocked_payee_cannot_capture_but_its_escrow_can_be_released if {
	count(payees.block) == 1 with input as {"escrow": {"step": "capture", "payee": "address:A"}}
		with data.blocked_payees as {"address:A"}
	count(payees.block) == 0 with input as {"escrow": {"step": "release", "payee": "address:A"}}
		with data.blocked_payees as {"address:A"}
}

with_aliases(payee) := {finding.code |
	some finding in payees.block with input as out(payee)
		with data.blocked_aliases as {"772999888", "shortcode:888880/ACC17", "bank:011234"}
}

test_a_national_number_is_blocked_in_every_country if {
	with_aliases("+256772999888") == {"PAYEE_BLOCKED"}
	with_aliases("+256772999889") == set()
}

test_a_block_ignores_punctuation if {
	with_aliases("shortcode:888880/A.C/C-17") == {"PAYEE_BLOCKED"}
	with_aliases("bank:01-1234") == {"PAYEE_BLOCKED"}
	with_aliases("shortcode:888880/ACC-170") == set()
}

test_a_second_step_is_held_to_both_lists if {
	step := {"completes": {"direction": "out", "payee": "+254700000666"}}
	with_block_list(step) == {"PAYEE_BLOCKED"}
	with_allow_list(step, ["+254712345678"]) == {"PAYEE_NOT_ALLOWED"}
	with_allow_list(step, ["+254700000666"]) == set()
}
