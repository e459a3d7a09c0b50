// A traveller acts only on what is theirs.

@id("own-account-or-reservation")
permit (principal, action, resource is Tool)
when { context.facts has holder && context.facts.holder == principal.id };

@id("own-profile")
permit (principal, action == Action::"get_user", resource)
when { context.args.user_id == principal.id };

@id("timetable")
permit (principal, action == Action::"get_flight", resource);

@id("unknown-payment")
@message("Pay with a method that is in the traveller's profile.")
forbid (principal, action, resource is Tool)
when { context.facts has payment_is_on_file && !context.facts.payment_is_on_file };

// Booking

@id("too-many-passengers")
@message("A reservation takes five passengers at most.")
forbid (principal, action == Action::"book_reservation", resource)
when { context.facts.passengers > 5 };

@id("payment-mix")
@message("A booking takes at most one certificate, one credit card and three gift cards.")
forbid (principal, action == Action::"book_reservation", resource)
when {
  context.facts.certificates > 1 || context.facts.credit_cards > 1 || context.facts.gift_cards > 3
};

@id("bag-allowance")
@message("Charge for exactly the bags that exceed the free allowance.")
forbid (principal, action == Action::"book_reservation", resource)
when { context.args.nonfree_baggages != context.facts.bags_to_pay_for };

// Cancelling

@id("already-flown")
@message("A trip that has begun cannot be cancelled.")
forbid (principal, action == Action::"cancel_reservation", resource)
when { context.facts.flight_statuses.containsAny(["landed", "flying"]) };

@id("not-cancellable")
@message("After its first day, a trip can be cancelled only if it is insured, is in business class, or has lost a flight.")
forbid (principal, action == Action::"cancel_reservation", resource)
unless {
  context.facts.booked_within_a_day ||
  context.facts.insured ||
  context.facts.cabin == "business" ||
  context.facts.flight_statuses.contains("cancelled")
};

// Changing

@id("basic-economy-change")
@message("Basic economy flights cannot be changed.")
forbid (principal, action == Action::"update_reservation_flights", resource)
when {
  context.facts.flights_change &&
  context.facts.cabin == "basic_economy" &&
  context.args.cabin == "basic_economy"
};

@id("certificate-for-change")
@message("A certificate cannot pay for a change.")
forbid (principal, action == Action::"update_reservation_flights", resource)
when { context.facts.paid_by == "certificate" };

@id("route-changed")
@message("New flights must keep the trip's origin, destination and type.")
forbid (principal, action == Action::"update_reservation_flights", resource)
when { context.facts.flights_change && !context.facts.keeps_route };

@id("bags-removed")
@message("Bags can be added, and not taken away.")
forbid (principal, action == Action::"update_reservation_baggages", resource)
when { context.args.total_baggages < context.facts.bags };

@id("passenger-count")
@message("The number of passengers cannot change.")
forbid (principal, action == Action::"update_reservation_passengers", resource)
unless { context.facts.same_count };

// Making amends

@id("certificate-unfounded")
@message("A certificate is 100 a passenger for a cancelled flight or 50 for a delayed one, and only for silver or gold members, insured trips and business class.")
forbid (principal, action == Action::"send_certificate", resource)
unless { context.facts.is_owed };
