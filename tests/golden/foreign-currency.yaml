name: A currency outside the profile is blocked
steps:
  - call: sandbox_pay
    arguments: {amount: 10, currency: USD, payee: "+254712345678", idempotency_key: invoice-1}
    expect: {decision: block, state: blocked, codes: [CURRENCY_NOT_IN_PROFILE], executions: 0}
