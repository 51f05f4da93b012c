"""The side that talks to Pulumi.

In the program, a component's builder (builder.py) hands its plan to the registrar. In the provider process, which
Pulumi starts beside the program, provider.py leads each call to the handler of its kind.
"""
