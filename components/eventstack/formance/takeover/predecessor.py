from eventstack.adoption.predecessor import Predecessor


class Operator(Predecessor):
    pass
