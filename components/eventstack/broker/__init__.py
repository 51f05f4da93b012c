"""Plans what stacks and brokers have on NATS or Kafka.

plan.py chooses the `Broker` (interface.py) by the URL's scheme. It resolves the config's short forms into a `Wiring`
(wiring.py), and then plans that. nats/ and kafka/ implement it.
"""
