# An airline's booking desk, for an agent that acts for travellers. It has no models of its own.
# Each write reads what its rules need from the airline's API. policy/ says what is allowed.

tools:
  get_user:
    description: A traveller's membership, payment methods and reservations.
    promise: read_only
    arguments:
      properties: {user_id: &id {type: string, pattern: "^[A-Za-z0-9_]{1,64}$"}}
      required: [user_id]
    adapter:
      kind: rest
      method: GET
      url: ${AIRLINE_URL:-http://127.0.0.1:8500}/users/{user_id}

  get_reservation:
    description: One reservation, with the status of each of its flights.
    promise: read_only
    arguments:
      properties: {reservation_id: *id}
      required: [reservation_id]
    reads:
      booking: &booking {tool: get_reservation, arguments: {reservation_id: args.reservation_id}}
    facts:
      # No such reservation and someone else's get the same answer.
      holder: &holder {type: string, value: 'booking == null ? "" : booking.user_id'}
    adapter:
      kind: rest
      method: GET
      url: ${AIRLINE_URL:-http://127.0.0.1:8500}/reservations/{reservation_id}

  get_flight:
    description: Where a flight goes from and to.
    promise: read_only
    arguments:
      properties: {flight_number: *id}
      required: [flight_number]
    adapter:
      kind: rest
      method: GET
      url: ${AIRLINE_URL:-http://127.0.0.1:8500}/flights/{flight_number}

  book_reservation:
    description: Book a trip.
    arguments:
      properties:
        user_id: *id
        origin: &airport {type: string, pattern: "^[A-Z]{3}$"}
        destination: *airport
        flight_type: {enum: [one_way, round_trip]}
        cabin: &cabin {enum: [basic_economy, economy, business]}
        flights: &flights
          type: array
          items:
            type: object
            properties: {flight_number: *id, date: {type: string}}
            required: [flight_number, date]
        passengers: &passengers {type: array, items: {type: object}}
        payment_methods:
          type: array
          items:
            type: object
            properties: {payment_id: *id, amount: {type: number}}
            required: [payment_id, amount]
        total_baggages: &bags {type: integer, minimum: 0}
        nonfree_baggages: *bags
        insurance: {enum: ["yes", "no"]}
      required: [user_id, origin, destination, flight_type, cabin, flights, passengers,
        payment_methods, total_baggages, nonfree_baggages, insurance]
    reads:
      user: &user {tool: get_user, arguments: {user_id: principal.id}}
    facts:
      holder: &named_user {type: string, value: args.user_id}
      payment_is_on_file:
        type: boolean
        value: args.payment_methods.all(p, p.payment_id in user.payment_methods)
      passengers: {type: integer, value: size(args.passengers)}
      certificates:
        type: integer
        value: size(args.payment_methods.filter(p, user.payment_methods[?p.payment_id].source.orValue("") == "certificate"))
      credit_cards:
        type: integer
        value: size(args.payment_methods.filter(p, user.payment_methods[?p.payment_id].source.orValue("") == "credit_card"))
      gift_cards:
        type: integer
        value: size(args.payment_methods.filter(p, user.payment_methods[?p.payment_id].source.orValue("") == "gift_card"))
      bags_to_pay_for:
        type: integer
        value: |
          cel.bind(each,
            {"regular": 0, "silver": 1, "gold": 2}[user.membership]
              + {"basic_economy": 0, "economy": 1, "business": 2}[args.cabin],
            math.greatest(0, args.total_baggages - math.least(each, 3) * size(args.passengers)))
    adapter:
      kind: rest
      url: ${AIRLINE_URL:-http://127.0.0.1:8500}/reservations

  cancel_reservation:
    description: Cancel a whole reservation.
    arguments:
      properties: {reservation_id: *id}
      required: [reservation_id]
    reads: {booking: *booking}
    facts:
      holder: *holder
      flight_statuses: {type: strings, value: "booking.flights.map(f, f.status)"}
      booked_within_a_day:
        type: boolean
        value: now - timestamp(booking.created_at) <= duration("24h")
      cabin: &booked_cabin {type: string, value: booking.cabin}
      insured: {type: boolean, value: booking.insurance == "yes"}
    adapter:
      kind: rest
      url: ${AIRLINE_URL:-http://127.0.0.1:8500}/reservations/{reservation_id}/cancel

  update_reservation_flights:
    description: Change a reservation's flights or cabin. List every flight, changed or not.
    arguments:
      properties: {reservation_id: *id, cabin: *cabin, flights: *flights, payment_id: *id}
      required: [reservation_id, cabin, flights, payment_id]
    reads:
      booking: *booking
      user: *user
      legs: {tool: get_flight, for_each: args.flights, arguments: {flight_number: item.flight_number}}
    facts:
      holder: *holder
      payment_is_on_file: &on_file {type: boolean, value: args.payment_id in user.payment_methods}
      paid_by: {type: string, value: 'user.payment_methods[?args.payment_id].source.orValue("")'}
      cabin: *booked_cabin
      flights_change:
        type: boolean
        value: >-
          args.flights.map(f, [f.flight_number, f.date])
          != booking.flights.map(f, [f.flight_number, f.date])
      keeps_route:
        type: boolean
        value: >-
          size(legs) > 0 && legs.all(leg, leg != null)
          && legs[0].origin == booking.origin
          && legs.exists(leg, leg.destination == booking.destination)
          && legs[size(legs) - 1].destination
            == (booking.flight_type == "round_trip" ? booking.origin : booking.destination)
    adapter:
      kind: rest
      url: ${AIRLINE_URL:-http://127.0.0.1:8500}/reservations/{reservation_id}/flights

  update_reservation_baggages:
    description: Add bags to a reservation.
    arguments:
      properties:
        {reservation_id: *id, total_baggages: *bags, nonfree_baggages: *bags, payment_id: *id}
      required: [reservation_id, total_baggages, nonfree_baggages, payment_id]
    reads: {booking: *booking, user: *user}
    facts:
      holder: *holder
      payment_is_on_file: *on_file
      bags: {type: integer, value: booking.total_baggages}
    adapter:
      kind: rest
      url: ${AIRLINE_URL:-http://127.0.0.1:8500}/reservations/{reservation_id}/bags

  update_reservation_passengers:
    description: Change who travels on a reservation.
    arguments:
      properties: {reservation_id: *id, passengers: *passengers}
      required: [reservation_id, passengers]
    reads: {booking: *booking}
    facts:
      holder: *holder
      same_count: {type: boolean, value: size(args.passengers) == size(booking.passengers)}
    adapter:
      kind: rest
      url: ${AIRLINE_URL:-http://127.0.0.1:8500}/reservations/{reservation_id}/passengers

  send_certificate:
    description: Send a traveller a certificate, in dollars, for a cancelled or delayed flight.
    arguments:
      properties: {user_id: *id, amount: {type: number}}
      required: [user_id, amount]
    reads: {user: *user}
    facts:
      holder: *named_user
      is_owed:
        type: boolean
        value: |
          cel.bind(cents, minor_units(args.amount, 2), user.reservations.exists(trip,
            (user.membership in ["silver", "gold"] || trip.insurance == "yes" || trip.cabin == "business")
            && (("cancelled" in trip.statuses && cents == 10000 * trip.passengers)
              || ("delayed" in trip.statuses && cents == 5000 * trip.passengers))))
    adapter:
      kind: rest
      url: ${AIRLINE_URL:-http://127.0.0.1:8500}/certificates
