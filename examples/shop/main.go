// Shop is a demo of two services that talk through NATS JetStream, each with a database of its own.
//
//	shop migrate    creates the tables
//	shop orders     takes orders over HTTP and publishes them
//	shop shipping   consumes the orders and records a shipment for each
//	shop relay      reads its consumers, writes to its buckets and publishes on its subjects, with no database
//
// All of its settings are variables that Eventstack gives to a module.
package main

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	_ "github.com/lib/pq"
	"github.com/nats-io/nats.go"
)

// version is set at link time.
var version = "dev"

const schema = `
CREATE TABLE IF NOT EXISTS orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, item text NOT NULL);
CREATE TABLE IF NOT EXISTS shipments (id bigint PRIMARY KEY, item text NOT NULL);`

// An order is a row of either table, and the event that passes between them.
type order struct {
	ID   int64  `json:"id"`
	Item string `json:"item"`
}

// A service adds its routes and subscriptions.
type service func(*http.ServeMux, nats.JetStreamContext) error

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: shop migrate|orders|shipping|relay")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatalf("%s: %v", os.Args[1], err)
	}
}

func run(command string) error {
	if command == "relay" {
		return serve(command, required("NATS_URL"), relay)
	}
	// The driver insists on TLS unless told otherwise. PostgreSQL's own clients do not.
	os.Setenv("PGSSLMODE", cmp.Or(os.Getenv("PGSSLMODE"), "prefer"))
	db, err := sql.Open("postgres", required("POSTGRES_URI"))
	if err != nil {
		return err
	}
	defer db.Close()
	db.SetMaxOpenConns(8)

	serveWith := func(setUp func(*http.ServeMux, *sql.DB, nats.JetStreamContext) error) error {
		if err := db.Ping(); err != nil {
			return fmt.Errorf("reaching PostgreSQL: %w", err)
		}
		return serve(command, required("PUBLISHER_NATS_URL"), func(routes *http.ServeMux, js nats.JetStreamContext) error {
			return setUp(routes, db, js)
		})
	}
	switch command {
	case "migrate":
		if _, err = db.Exec(schema); err == nil {
			log.Printf("migrated to %s", version)
		}
		return err
	case "orders":
		return serveWith(orders)
	case "shipping":
		return serveWith(shipping)
	}
	return errors.New("unknown command; use migrate, orders, shipping or relay")
}

// serve runs a service until SIGTERM, then finishes the requests and events that are under way.
func serve(name, url string, setUp service) error {
	stopping, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()

	drained := make(chan struct{})
	broker, err := nats.Connect(url,
		nats.UserInfo(os.Getenv("NATS_USER"), os.Getenv("NATS_PASSWORD")), nats.Token(os.Getenv("NATS_TOKEN")),
		nats.Name(name), nats.MaxReconnects(-1), nats.ClosedHandler(func(*nats.Conn) { close(drained) }))
	if err != nil {
		return fmt.Errorf("reaching NATS: %w", err)
	}
	jetStream, err := broker.JetStream()
	if err != nil {
		return err
	}

	routes := http.NewServeMux()
	routes.HandleFunc("GET /_healthcheck", func(http.ResponseWriter, *http.Request) {})
	routes.HandleFunc("GET /info", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, http.StatusOK, map[string]string{"service": name, "version": version, "greeting": os.Getenv("GREETING")})
	})
	if err := setUp(routes, jetStream); err != nil {
		return err
	}

	server := &http.Server{Addr: ":" + cmp.Or(os.Getenv("PORT"), "8080"), Handler: routes, ReadHeaderTimeout: time.Minute}
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	log.Printf("%s %s listens on %s", name, version, server.Addr)
	select {
	case err := <-failed:
		return err
	case <-stopping.Done():
	}

	err = errors.Join(server.Shutdown(context.Background()), broker.Drain())
	<-drained
	return err
}

func required(name string) string {
	value := os.Getenv(name)
	if value == "" {
		log.Fatalf("%s is not set", name)
	}
	return value
}

// list answers with the rows of a query for id and item.
func list(db *sql.DB, query string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var rows []byte
		err := db.QueryRowContext(r.Context(), "SELECT coalesce(json_agg(o ORDER BY id), '[]') FROM ("+query+") o").Scan(&rows)
		if err != nil {
			unavailable(w, err)
			return
		}
		reply(w, http.StatusOK, json.RawMessage(rows))
	}
}

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	json.NewEncoder(w).Encode(body)
}

func unavailable(w http.ResponseWriter, err error) {
	log.Print(err)
	reply(w, http.StatusServiceUnavailable, map[string]string{"error": "try again"})
}
