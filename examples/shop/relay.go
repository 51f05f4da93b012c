package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// relay plays any module that has subjects of its own. It notes each order that it reads in its buckets, and passes
// it on to its subjects.
func relay(routes *http.ServeMux, jetStream nats.JetStreamContext) error {
	var buckets []nats.KeyValue
	for _, name := range strings.Fields(os.Getenv("NATS_BUCKETS")) {
		bucket, err := jetStream.KeyValue(name)
		if err != nil {
			return fmt.Errorf("opening the bucket %s: %w", name, err)
		}
		buckets = append(buckets, bucket)
	}
	passOn := func(event order) error {
		body, err := json.Marshal(event)
		for _, subject := range strings.Fields(os.Getenv("NATS_SUBJECTS")) {
			// The id lets the stream drop a repeat.
			_, failure := jetStream.Publish(subject, body, nats.MsgId(fmt.Sprint(subject, ".", event.ID)))
			err = errors.Join(err, failure)
		}
		return err
	}
	// FAULT makes it one of the bad releases that `eventstack deploy --watch` is to catch, or only a slow one.
	fault := os.Getenv("FAULT")
	handle := func(consumer string, message *nats.Msg) error {
		switch fault {
		case "crashes":
			log.Fatal("FAULT says to crash on every order")
		case "fails":
			return message.Nak()
		case "slow":
			time.Sleep(50 * time.Millisecond)
		}
		var event order
		if json.Unmarshal(message.Data, &event) != nil {
			return message.Term()
		}
		for _, bucket := range buckets {
			if _, err := bucket.Put(fmt.Sprint(consumer, ".", event.ID), message.Data); err != nil {
				return err
			}
		}
		if err := passOn(event); err != nil {
			return err
		}
		return message.AckSync()
	}

	for _, both := range strings.Fields(os.Getenv("NATS_CONSUMERS")) {
		stream, consumer, _ := strings.Cut(both, "/")
		info, err := jetStream.ConsumerInfo(stream, consumer)
		if err != nil {
			return fmt.Errorf("finding the consumer %s: %w", both, err)
		}
		subscription, err := jetStream.PullSubscribe(info.Config.FilterSubject, consumer, nats.Bind(stream, consumer))
		if err != nil {
			return fmt.Errorf("binding to the consumer %s: %w", both, err)
		}
		go func() {
			for subscription.IsValid() && fault != "idles" {
				messages, err := subscription.Fetch(1)
				for _, message := range messages {
					err = handle(consumer, message)
				}
				if err != nil && !errors.Is(err, nats.ErrTimeout) && !errors.Is(err, context.DeadlineExceeded) {
					log.Printf("%s: %v", both, err) // what was not acknowledged comes again
				}
			}
		}()
	}

	routes.HandleFunc("POST /orders", func(w http.ResponseWriter, r *http.Request) {
		var event order
		if json.NewDecoder(r.Body).Decode(&event) != nil {
			reply(w, http.StatusBadRequest, map[string]string{"error": "send an id and an item"})
		} else if err := passOn(event); err != nil {
			unavailable(w, err)
		} else {
			reply(w, http.StatusCreated, event)
		}
	})
	return nil
}
