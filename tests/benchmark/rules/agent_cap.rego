package lango.rules.agent_cap

block contains {"code": "AGENT_CAP", "message": "This is more than the agent may pay at once."} if {
	input.payment.amount_minor > data.agent_caps_minor[input.agent.id]
}
