"""The NATS leader and the API server die in the middle of `up`. That run may fail; the next must not."""

from tests.faults.shop import Shop


def up_until(shop, *wanted):
    run = shop.project.start_up()
    run.wait_for(lambda result: wanted in [(op, type_.rpartition(":")[2], name) for op, type_, name in result.steps])
    return run


def wait_out(run):
    result = run.wait(check=False)
    print(f"\nthe disturbed run ended with code {result.code}")
    assert "Traceback" not in result.text


def test_up_converges_after_the_nats_leader_is_killed(project, cluster, unique, start_nats, emqx_url):
    nats = start_nats(nodes=3)
    # With the leader first, the connection dies with it.
    urls = ",".join(dict.fromkeys([nats.leader().url, *nats.urls]))
    shop = Shop(project, cluster, unique("shop"), urls, emqx_url, replicas=3)

    def kill_the_leader_at(*step):
        leader = nats.leader()
        run = up_until(shop, *step)
        leader.kill()
        wait_out(run)
        leader.restart()
        nats.leader()
        shop.converge()

    kill_the_leader_at("create", "Namespace", f"{shop.name}/namespace")
    shop.take_note()
    shop.prepare_upgrade()
    kill_the_leader_at("update", "Generated", f"{shop.name}/generated")


def test_up_converges_after_the_api_server_restarts(project, cluster, unique, nats_url, emqx_url):
    shop = Shop(project, cluster, unique("shop"), nats_url, emqx_url)

    def restart_the_api_server_at(*step):
        run = up_until(shop, *step)
        cluster.restart_api_server()
        wait_out(run)
        shop.take_note()
        shop.converge()

    restart_the_api_server_at("create", "Deployment", f"{shop.name}/orders-api")
    shop.prepare_upgrade()
    restart_the_api_server_at("update", "Run", f"{shop.name}/orders/migrate")
