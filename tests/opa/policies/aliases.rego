package lango.rules.aliases

import rego.v1

import input.payment
import input.agent.claims as who

escalate contains {"code": "SALES", "message": "Sales."} if {
	who.unit == "sales"
	payment.direction == "out"
}
