# METADATA
# title: Market
# description: Keeps calls to the profile's payment rails, and fails closed where the network cannot be relied on.
package lango.rules.market

block contains {"code": "RAIL_NOT_IN_PROFILE", "message": "The tool's payment rail is not one of the profile's."} if {
	input.tool.rail
	not input.tool.rail in rails
}

block contains {
	"code": "OFFLINE_PROFILE",
	"message": "An offline-first profile allows only reads that stay on this machine.",
} if {
	input.profile.connectivity == "offline_first"
	not local_read
}

default rails := []

rails := input.profile.payment_rails

local_read if {
	input.tool.effect == "read"
	input.tool.remote == false
}
