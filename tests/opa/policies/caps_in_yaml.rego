package lango.rules.caps_in_yaml

cap := object.get(data.caps, input.agent.id, data.caps["default"])

block contains {"code": "OVER_CAP", "message": "Over cap."} if {
	data.enforced
	input.payment.amount_minor + input.history.agent_today_minor > cap
}
