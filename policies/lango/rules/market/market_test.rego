package lango.rules.market_test

import data.lango.rules.market

blocks(profile, tool) := {finding.code | some finding in market.block with input as {"profile": profile, "tool": tool}}

online := {"connectivity": "intermittent", "payment_rails": ["mpesa"]}

offline := {"connectivity": "offline_first", "payment_rails": ["ussd"]}

test_a_listed_rail_passes if blocks(online, {"effect": "pay", "rail": "mpesa"}) == set()

test_another_rail_is_blocked if blocks(online, {"effect": "pay", "rail": "paystack"}) == {"RAIL_NOT_IN_PROFILE"}

test_a_profile_without_rails_has_none if blocks({}, {"effect": "pay", "rail": "mpesa"}) == {"RAIL_NOT_IN_PROFILE"}

test_offline_allows_a_local_read if blocks(offline, {"effect": "read", "remote": false}) == set()

test_offline_blocks_a_remote_read if blocks(offline, {"effect": "read", "remote": true}) == {"OFFLINE_PROFILE"}

test_offline_blocks_a_local_side_effect if blocks(offline, {"effect": "write", "remote": false}) == {"OFFLINE_PROFILE"}

test_offline_blocks_what_is_missing_or_mistyped if {
	blocks(offline, {"effect": "read"}) == {"OFFLINE_PROFILE"}
	blocks(offline, {"effect": "read", "remote": "false"}) == {"OFFLINE_PROFILE"}
	blocks(offline, {}) == {"OFFLINE_PROFILE"}
}
