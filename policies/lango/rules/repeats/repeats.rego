# METADATA
# title: Repeats
# description: A new key does not make a new payment. Asks a person about a twin, and stops an agent that loops.
package lango.rules.repeats

escalate contains {"code": "POSSIBLE_DUPLICATE", "message": message} if {
	input.history.twin
	known := [object.get(input.history.twin, "id", "?"), object.get(input.history.twin, "state", "?")]
	message := sprintf("This looks like a repeat of call %v, which was %v at this check.", known)
}

block contains {"code": "REPEAT_LIMIT", "message": "The agent has made this call too many times in the past hour."} if {
	input.history.repeats > 0
	input.history.repeats >= input.profile.max_repeats_per_hour
}
