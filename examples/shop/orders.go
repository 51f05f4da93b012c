package main

import (
	"database/sql"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/nats-io/nats.go"
)

// orders answers 201 only once the row is written and JetStream has stored the event.
func orders(routes *http.ServeMux, db *sql.DB, jetStream nats.JetStreamContext) error {
	subject, found := strings.CutPrefix(required("PUBLISHER_TOPIC_MAPPING"), "*:")
	if !found {
		return errors.New("PUBLISHER_TOPIC_MAPPING must have the form *:<subject>")
	}
	routes.HandleFunc("GET /orders", list(db, "SELECT id, item FROM orders"))
	routes.HandleFunc("POST /orders", func(w http.ResponseWriter, r *http.Request) {
		var placed order
		if json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<16)).Decode(&placed) != nil || placed.Item == "" {
			reply(w, http.StatusBadRequest, map[string]string{"error": `send JSON such as {"item": "tea"}`})
			return
		}
		if err := db.QueryRow("INSERT INTO orders (item) VALUES ($1) RETURNING id", placed.Item).Scan(&placed.ID); err != nil {
			unavailable(w, err)
			return
		}
		event, _ := json.Marshal(placed)
		if _, err := jetStream.Publish(subject, event); err != nil {
			unavailable(w, err)
			return
		}
		reply(w, http.StatusCreated, placed)
	})
	return nil
}
