# METADATA
# title: Repeats
# description: A new key does not make a new payment. Asks a person about a twin, and stops an agent that loops.
package lango.rules.repeats

escalate contains {"code": "POSSIBLE_DUPLICATE", "message": message} if {
	input.history.twin
	known := [object.get(input.history.twin, "id", "?"), object.get(input.history.twin, "state", "?")]
	message := sprintf("This looks like a repeat of call %v, which was %v at this check.", known)
}

escalate contains {"code": "POSSIBLE_DUPLICATE", "message": "This payment may have been made already."} if {
	input.history.twin_by_another_agent
	not input.history.twin
}

escalate contains {"code": "POSSIBLE_DUPLICATE", "message": "This list has the same payment twice."} if {
	input.history.twin_in_list
	not input.history.twin
	not input.history.twin_by_another_agent
}

# A denied sum must not come back in parts. A twin is held already, and its message says more.
escalate contains {"code": "RECENT_DENIAL", "message": message} if {
	input.history.payee_was_denied
	not input.history.twin
	message := "A person denied a payment by this agent to this payee in the past day."
}

block contains {"code": "REPEAT_LIMIT", "message": "The agent has made this call too many times in the past hour."} if {
	input.history.repeats > 0
	input.history.repeats >= input.profile.max_repeats_per_hour
}
