"""Runs a context's Python cells: in ipykernel's shell where the image has that, and else in a plain one.

kernel.go describes the lines on descriptor 3. It works with Python 3.7 and later.
"""

import sys

# A file of the user's must not stand in for a module that is imported here.
USER_PATH = [sys.path.pop(0)] if sys.path[0] == '' else []

import _thread
import ast
import json
import os
import signal
import site
import types

# Of a message and of a traceback, so that both fit one record of the channel however they are escaped.
MAX_TEXT_LENGTH = 5000
REPRESENTATIONS = {
    'text/html': '_repr_html_',
    'text/markdown': '_repr_markdown_',
    'text/latex': '_repr_latex_',
    'image/svg+xml': '_repr_svg_',
    'image/png': '_repr_png_',
    'image/jpeg': '_repr_jpeg_',
    'application/json': '_repr_json_',
}


class Agent:
    """The lines to and from the agent. An interrupt never cuts one, and is ignored between cells."""

    def __init__(self):
        os.set_inheritable(3, False)
        self.orders = open(3, 'rb')
        self.notices = open(3, 'wb', closefd=False)
        self.lock = _thread.RLock()
        self.main_thread = _thread.get_ident()
        self.in_cell = self.is_writing = self.is_interrupt_due = False

    def on_interrupt(self, *_):
        if self.is_writing:
            self.is_interrupt_due = True
        elif self.in_cell:
            raise KeyboardInterrupt

    def tell(self, kind, **fields):
        line = json.dumps({'type': kind, **fields}, separators=(',', ':'), allow_nan=False, default=encode)
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            try:
                stream.flush()
            except (AttributeError, OSError, ValueError):
                pass  # The user's code has closed or replaced it.
        is_main = _thread.get_ident() == self.main_thread
        with self.lock:
            self.is_writing = is_main
            try:
                self.notices.write(line.encode() + b'\n')
                self.notices.flush()
            finally:
                self.is_writing = False
        if is_main and self.is_interrupt_due:
            self.is_interrupt_due = False
            self.on_interrupt()

    def show(self, bundle, is_last_value):
        data = {kind: value for kind, value in bundle.items() if is_json(value, encode)}
        if data:
            self.tell('result', data=data, isLastValue=is_last_value)


def encode(value):
    if not isinstance(value, (bytes, bytearray)):
        raise TypeError
    import base64

    return base64.b64encode(value).decode()


def plain_number(value):
    if type(value).__module__ != 'numpy':
        raise TypeError
    return value.tolist()


def is_json(value, default):
    try:
        json.dumps(value, allow_nan=False, default=default)
    except (TypeError, ValueError, RecursionError):
        return False
    return True


def as_json(value):
    """None unless it is a dict or list that JSON can hold."""
    if isinstance(value, (dict, list)) and is_json(value, plain_number):
        return json.loads(json.dumps(value, default=plain_number))


def shortened(text):
    half = MAX_TEXT_LENGTH // 2
    return text if len(text) <= MAX_TEXT_LENGTH else text[:half] + '\n…\n' + text[-half:]


def describe(error, trace):
    try:
        message = str(error)
    except Exception:
        message = ''
    return {'name': type(error).__name__[:200], 'message': shortened(message), 'traceback': shortened(trace)}


class PlainShell:
    def __init__(self, agent):
        import builtins

        self.agent = agent
        self.count = 0
        self.loop = None
        self.module = sys.modules['__main__'] = types.ModuleType('__main__')
        builtins.display = lambda *values: [self.show(value) for value in values] and None

    def show(self, value, is_last_value=False):
        bundle = {'text/plain': repr(value), 'application/json': as_json(value)}
        for kind, method in () if isinstance(value, type) else REPRESENTATIONS.items():
            if callable(getattr(type(value), method, None)):
                shown = getattr(value, method)()
                bundle[kind] = shown[0] if isinstance(shown, tuple) else shown
        self.agent.show({kind: data for kind, data in bundle.items() if data is not None}, is_last_value)

    def show_charts(self):
        pyplot = sys.modules.get('matplotlib.pyplot')
        for number in pyplot.get_fignums() if pyplot else ():
            import io

            figure, image = pyplot.figure(number), io.BytesIO()
            pyplot.close(figure)
            figure.savefig(image, format='png', bbox_inches='tight')
            self.agent.show({'text/plain': repr(figure), 'image/png': image.getvalue()}, False)

    def evaluate(self, tree, name, mode):
        is_coroutine = 0x80
        code = compile(tree, name, mode, getattr(ast, 'PyCF_ALLOW_TOP_LEVEL_AWAIT', 0))
        value = eval(code, vars(self.module))
        if not code.co_flags & is_coroutine:
            return value
        import asyncio

        self.loop = self.loop or asyncio.new_event_loop()
        task = self.loop.create_task(value)
        try:
            return self.loop.run_until_complete(task)
        finally:
            task.cancel()

    def run(self, code):
        import linecache

        self.count += 1
        name = f'<cell {self.count}>'
        linecache.cache[name] = (len(code), None, code.splitlines(True), name)
        try:
            tree = compile(code, name, 'exec', ast.PyCF_ONLY_AST)
            last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
            self.evaluate(tree, name, 'exec')
            value = last and self.evaluate(ast.Expression(last.value), name, 'eval')
            if value is not None:
                self.show(value, True)
            self.show_charts()
        except BaseException as error:
            self.agent.in_cell = False
            import traceback

            report = traceback.TracebackException.from_exception(error)
            report.stack[:] = [frame for frame in report.stack if frame.filename != '<stdin>']
            return describe(error, ''.join(report.format()))


class JupyterShell:
    """ipykernel's shell, whose messages go to the agent and not to sockets. It has no thread that could wake a guest."""

    def __init__(self, agent):
        import logging

        from ipykernel.ipkernel import IPythonKernel
        from jupyter_client.session import Session
        from traitlets.config import Config

        self.trace = []

        class Relay(Session):
            def send(_, stream, message, content=None, *args, **options):
                kind = message if isinstance(message, str) else message['header']['msg_type']
                content = content if isinstance(message, str) else message['content']
                if kind == 'error':
                    self.trace = content['traceback']
                elif kind in ('execute_result', 'display_data', 'update_display_data'):
                    agent.show(content['data'], kind == 'execute_result')

        settings = {'colors': 'nocolor', 'xmode': 'Plain', 'display_page': True, 'cache_size': 0}
        config = Config(InteractiveShell=Config(settings), HistoryManager=Config(enabled=False))
        os.environ.setdefault('MPLBACKEND', 'module://matplotlib_inline.backend_inline')
        self.shell = IPythonKernel.instance(session=Relay(), config=config, log=logging.getLogger('ipykernel')).shell
        self.shell.set_parent({'header': {}})
        for kind in (dict, list):
            self.shell.display_formatter.formatters['application/json'].for_type(kind, as_json)

    def run(self, code):
        import re

        self.trace = []
        result = self.shell.run_cell(code, store_history=True)
        error = result.error_before_exec or result.error_in_exec
        return error and describe(error, re.sub('\x1b\\[[0-9;]*m', '', '\n'.join(self.trace)))


class NewPackages:
    """The last of Python's finders, for a cell that installs a package and then imports it."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        known = len(sys.path)
        find_new_packages()
        if path is None and len(sys.path) > known:
            from importlib.machinery import PathFinder

            return PathFinder.find_spec(name)


class Generators:
    """Gives a clone random numbers of its own, unless its user has chosen a seed."""

    def __init__(self):
        import random

        self.is_seeded = False
        self.seed = random.seed
        set_state = random.setstate

        def seed(a=None, *args, **options):
            self.seed(a, *args, **options)
            self.is_seeded = a is not None

        def setstate(state):
            set_state(state)
            self.is_seeded = True

        random.seed, random.setstate = seed, setstate

    def reseed(self):
        if not self.is_seeded:
            self.seed()
        module = sys.modules.get('numpy.random')
        # numpy.random.seed drops the sequence that the generator was made from.
        if module and getattr(getattr(module.mtrand._rand, '_bit_generator', None), '_seed_seq', None) is not None:
            module.set_state(module.RandomState().get_state())


def open_shell(agent):
    try:
        return JupyterShell(agent)
    except ImportError:
        return PlainShell(agent)


def find_new_packages():
    """Python leaves the user's own folder of packages off its path if there was none when it started."""
    folder = site.ENABLE_USER_SITE and site.getusersitepackages()
    if folder and folder not in sys.path and os.path.isdir(folder):
        shared = [index for index, each in enumerate(sys.path) if each.endswith('-packages')]
        sys.path.insert(min(shared, default=len(sys.path)), folder)
        site.addsitedir(folder)
    for cached, finder in list(sys.path_importer_cache.items()):
        if finder is None:
            del sys.path_importer_cache[cached]


def prepare(order, generators):
    for name, value in order.get('env', {}).items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    find_new_packages()
    if os.path.isdir(order.get('cwd', '')):
        os.chdir(order['cwd'])
    if order['reseed']:
        generators.reseed()


def main():
    agent, pid = Agent(), os.getpid()
    signal.signal(signal.SIGINT, agent.on_interrupt)
    sys.argv = ['']
    sys.stdout.reconfigure(line_buffering=True, errors='backslashreplace')
    generators, shell = Generators(), open_shell(agent)
    sys.meta_path.append(NewPackages)
    if '' not in sys.path:
        sys.path[:0] = USER_PATH
    for line in agent.orders:
        order = json.loads(line)
        prepare(order, generators)
        signal.signal(signal.SIGINT, agent.on_interrupt)
        try:
            agent.in_cell = True
            agent.tell('began')
            error = shell.run(order['code'])
            agent.in_cell = False
        except KeyboardInterrupt as interrupt:
            agent.in_cell = False
            error = describe(interrupt, '')
        if os.getpid() != pid:
            os._exit(0)  # The cell has forked, and only the parent goes on.
        agent.tell('ended', error=error)


# Kept, since the user's module takes this one's place, and this one's variables must not go with it.
sys.modules['catnap_kernel'] = sys.modules['__main__']
main()
