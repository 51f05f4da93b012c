package main

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// shipping binds to the durable consumer that Eventstack made on each stream. It creates none itself.
func shipping(routes *http.ServeMux, db *sql.DB, jetStream nats.JetStreamContext) error {
	group := required("PUBLISHER_QUEUE_GROUP")
	bound := map[string]bool{}
	for _, topic := range strings.Fields(required("TOPICS")) {
		stream, err := jetStream.StreamNameBySubject(topic)
		if err != nil {
			return fmt.Errorf("finding the stream of %s: %w", topic, err)
		}
		if bound[stream] {
			continue
		}
		bound[stream] = true
		_, err = jetStream.QueueSubscribe(topic, group, ship(db), nats.Bind(stream, group), nats.ManualAck())
		if err != nil {
			return fmt.Errorf("binding to consumer %s of stream %s: %w", group, stream, err)
		}
	}
	routes.HandleFunc("GET /shipments", list(db, "SELECT id, item FROM shipments"))
	return nil
}

// ship acknowledges an event only after it is recorded. One that comes twice is recorded once.
func ship(db *sql.DB) nats.MsgHandler {
	return func(message *nats.Msg) {
		var placed order
		if err := json.Unmarshal(message.Data, &placed); err != nil {
			log.Printf("dropping an event that is not an order: %v", err)
			message.Term()
			return
		}
		_, err := db.Exec("INSERT INTO shipments (id, item) VALUES ($1, $2) ON CONFLICT DO NOTHING", placed.ID, placed.Item)
		if err != nil {
			log.Print(err)
			message.NakWithDelay(time.Second)
			return
		}
		message.Ack()
	}
}
