package lango.rules.business_hours

hour := 3600 * 1000000000

zone := input.profile.time_zone

is_open(at) if {
	not time.weekday([at, zone]) in {"Saturday", "Sunday"}
	time.clock([at, zone])[0] in numbers.range(8, 16)
}

defer contains {"code": "AFTER_HOURS", "message": "Payments go out from 08:00 to 17:00.", "until": min(openings)} if {
	input.payment.direction == "out"
	not is_open(input.now)
	[hours, _, _] := time.clock([input.now, zone])
	at_eight := (input.now - (input.now % hour)) + ((8 - hours) * hour)
	openings := [at | some day in [0, 1, 2, 3]; at := at_eight + ((day * 24) * hour); at > input.now; is_open(at)]
}
