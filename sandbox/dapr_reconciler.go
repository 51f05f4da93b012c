// Dapr's own Service reconciler, with no other part of Dapr. It serves one namespace and listens on no port.
package main

import (
	"log"
	"os"

	"github.com/dapr/dapr/pkg/operator/handlers"
	"k8s.io/client-go/tools/clientcmd"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	if len(os.Args) != 3 || os.Args[1] == "" || os.Args[2] == "" {
		log.Fatal("usage: dapr-reconciler KUBECONFIG NAMESPACE")
	}
	ctrl.SetLogger(zap.New())
	config, err := clientcmd.BuildConfigFromFlags("", os.Args[1])
	must(err)
	config.QPS, config.Burst = 500, 1000
	manager, err := ctrl.NewManager(config, ctrl.Options{
		Cache:   cache.Options{DefaultNamespaces: map[string]cache.Config{os.Args[2]: {}}},
		Metrics: metrics.Options{BindAddress: "0"},
	})
	must(err)
	untilSignal := ctrl.SetupSignalHandler()
	must(handlers.NewDaprHandler(manager).Init(untilSignal))
	must(manager.Start(untilSignal))
}
