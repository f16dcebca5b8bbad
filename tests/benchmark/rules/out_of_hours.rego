package lango.rules.out_of_hours

escalate contains {"code": "OUT_OF_HOURS", "message": "At night, payouts over 10,000 KES need a person."} if {
	[hour, _, _] := time.clock([input.now, input.profile.time_zone])
	hour < 6
	input.payment.amount_minor > 1000000
}
