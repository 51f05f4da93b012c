"""EmqxListener: a Service whose ports follow the listeners that an EMQX cluster runs."""
