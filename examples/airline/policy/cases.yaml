principals:
  traveller: &traveller {id: ana_1}

cases:
  - name: an insured trip can be cancelled
    principal: *traveller
    tool: cancel_reservation
    arguments: &trip {reservation_id: AB12}
    facts: &insured
      {holder: ana_1, flight_statuses: [available], booked_within_a_day: false, cabin: economy, insured: true}
    expect: ALLOW

  - name: but not once it has begun
    principal: *traveller
    tool: cancel_reservation
    arguments: *trip
    facts: {<<: *insured, flight_statuses: [landed, available]}
    expect: DENY
    rules: [already-flown]

  - name: and not by someone else
    principal: {id: bo_2}
    tool: cancel_reservation
    arguments: *trip
    facts: *insured
    expect: DENY
    reason: not_permitted
