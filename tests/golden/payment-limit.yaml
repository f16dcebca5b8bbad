name: A payment above the limit is blocked
steps:
  - call: sandbox_pay
    arguments: {amount: 250000.01, currency: KES, payee: "+254712345678", idempotency_key: invoice-1}
    expect: {decision: block, state: blocked, codes: [PAYMENT_LIMIT, ENHANCED_REVIEW, FIRST_TIME_PAYEE], executions: 0}
