enforced: true
caps:
  default: 150
  hr-bot: 999_999 # A day's payroll.
  ops-bot: 10000000
