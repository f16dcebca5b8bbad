name: A payment above the limit is blocked
profile: en-NG
steps:
  - call: sandbox_pay
    arguments: {amount: 5000000.01, currency: NGN, payee: "+2348031234567", idempotency_key: invoice-1}
    expect: {decision: block, state: blocked, codes: [AML_LIMIT, PAYMENT_LIMIT, ENHANCED_REVIEW, FIRST_TIME_PAYEE], executions: 0}
