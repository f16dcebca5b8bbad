package lango.rules.banned_purpose

block contains {"code": "BANNED_PURPOSE", "message": "The note names something that we do not pay for."} if {
	some word in data.banned_words
	contains(lower(input.arguments.note), word)
}
