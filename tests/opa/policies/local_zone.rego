# Refused: use `input.profile.time_zone`
package lango.rules.local_zone

block contains {"code": "NIGHT", "message": "Night."} if time.clock([input.now, "Local"])[0] < 6
