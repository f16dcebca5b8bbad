# METADATA
# title: Implicit amounts
# description: Full refunds, standing orders and fees move money that the call does not state.
package lango.rules.implicit

block contains {
	"code": "IMPLICIT_AMOUNT",
	"message": "The call pays more than it states, so no budget can bound it.",
} if {
	input.tool.implicit_amount
	input.tool.effect == "pay"
}

escalate contains {
	"code": "IMPLICIT_AMOUNT",
	"message": "The call commits money that it does not state, such as fees or later instalments.",
} if {
	input.tool.implicit_amount
	input.tool.effect != "pay"
}
