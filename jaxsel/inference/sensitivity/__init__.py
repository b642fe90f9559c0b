"""A contrast under stated departures from missing at random."""
