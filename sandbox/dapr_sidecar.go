// Dapr's own runtime in standalone mode, with only the JetStream component and a secret store that reads variables.
// It takes daprd's flags. Every port is on loopback, and it has no name resolver, so it announces itself nowhere.
package main

import (
	"context"
	"os"

	"github.com/dapr/components-contrib/pubsub/jetstream"
	"github.com/dapr/components-contrib/secretstores/local/env"
	"github.com/dapr/dapr/cmd/daprd/options"
	"github.com/dapr/dapr/pkg/components/pubsub"
	"github.com/dapr/dapr/pkg/components/secretstores"
	"github.com/dapr/dapr/pkg/healthz"
	"github.com/dapr/dapr/pkg/metrics"
	"github.com/dapr/dapr/pkg/modes"
	"github.com/dapr/dapr/pkg/runtime"
	"github.com/dapr/dapr/pkg/runtime/registry"
	"github.com/dapr/dapr/pkg/security"
	"github.com/dapr/kit/logger"
	"github.com/dapr/kit/signals"
	"go.opencensus.io/stats/view"
)

const loopback = "127.0.0.1"

var log = logger.NewLogger("sandbox")

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	flags := must(options.New(os.Args[1:]))
	pubsub.DefaultRegistry.Logger, secretstores.DefaultRegistry.Logger = log, log
	pubsub.DefaultRegistry.RegisterComponent(jetstream.NewJetStream, "jetstream")
	secretstores.DefaultRegistry.RegisterComponent(env.NewEnvSecretStore, "local.env")

	untilSignal, health := signals.Context(), healthz.New()
	provider := must(security.New(untilSignal, security.Options{
		AppID:                   flags.AppID,
		ControlPlaneNamespace:   flags.ControlPlaneNamespace,
		ControlPlaneTrustDomain: flags.ControlPlaneTrustDomain,
		Healthz:                 health,
		Mode:                    modes.StandaloneMode,
	}))
	go provider.Run(context.Background())

	sidecar := must(runtime.FromConfig(untilSignal, &runtime.Config{
		Mode:     string(modes.StandaloneMode),
		Registry: registry.NewOptions(),
		Security: must(provider.Handler(untilSignal)),
		Healthz:  health,
		Metrics:  metrics.Options{Log: log, Healthz: health, Meter: view.NewMeter()},

		AppID:             flags.AppID,
		AppProtocol:       flags.AppProtocol,
		ApplicationPort:   flags.AppPort,
		AppChannelAddress: loopback,
		AppMaxConcurrency: flags.AppMaxConcurrency,
		ResourcesPath:     flags.ResourcesPath,
		Config:            flags.Config,
		AllowedOrigins:    flags.AllowedOrigins,
		MaxRequestSize:    flags.MaxRequestSize,
		ReadBufferSize:    flags.ReadBufferSize,
		SchedulerStreams:  flags.SchedulerJobStreams,

		DaprAPIListenAddresses:        loopback,
		DaprInternalGRPCListenAddress: loopback,
		DaprHTTPPort:                  flags.DaprHTTPPort,
		DaprAPIGRPCPort:               flags.DaprAPIGRPCPort,
		DaprInternalGRPCPort:          flags.DaprInternalGRPCPort,
		ProfilePort:                   flags.ProfilePort,

		DaprGracefulShutdownSeconds: flags.DaprGracefulShutdownSeconds,
		DaprBlockShutdownDuration:   flags.DaprBlockShutdownDuration,
	}))
	if err := sidecar.Run(untilSignal); err != nil {
		log.Fatal(err)
	}
}
