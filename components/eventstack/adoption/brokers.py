from eventstack.model.plan import Plan


def with_former_owners(component: object, plan: Plan) -> Plan:
    return plan
