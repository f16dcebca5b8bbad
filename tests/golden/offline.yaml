name: An offline profile allows a local quote and no payment
profile: offline-NG
rail: ussd
steps:
  - mandate: {total: "9,000 NGN"}
  - call: sandbox_quote
    arguments: {amount: 2500, currency: NGN}
    expect: {decision: allow, state: succeeded, codes: [], executions: 0, reads: 1}
  - call: sandbox_pay
    arguments: {amount: 2500, currency: NGN, payee: "+2348031234567", idempotency_key: invoice-1}
    expect: {decision: block, state: blocked, codes: [OFFLINE_PROFILE], executions: 0}
