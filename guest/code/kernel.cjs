// Runs a context's JavaScript cells, as a console does: with top-level await, and declarations that can be repeated.
// kernel.go describes the lines on descriptor 3. It works with Node 18 and later. Nothing here is visible to cells.
;(function () {
  const fs = require('node:fs')
  const inspector = require('node:inspector')
  const Module = require('node:module')
  const { inspect, types } = require('node:util')
  const { Worker } = require('node:worker_threads')

  /** Of a message and of a stack, so that both fit one record of the channel however they are escaped. */
  const MAX_TEXT_LENGTH = 5000
  const session = new inspector.Session()
  /** Counts the interrupts that this thread has heard of. */
  const heard = new Int32Array(new SharedArrayBuffer(4))
  let [count, current, handed] = [0, null, undefined]

  /** Runs in a thread of its own, which can end a loop that keeps the main one from hearing of an interrupt. */
  function readOrders() {
    const { parentPort, workerData } = require('node:worker_threads')
    const input = require('node:fs').createReadStream('', { fd: 3, autoClose: false })
    const main = new (require('node:inspector').Session)()
    main.connectToMainThread()
    require('node:readline')
      .createInterface({ input })
      .on('line', (line) => {
        const order = JSON.parse(line)
        const before = Atomics.load(workerData, 0)
        parentPort.postMessage(order, [])
        while (order.interrupt && Atomics.wait(workerData, 0, before, 500) === 'timed-out') {
          main.post('Runtime.terminateExecution')
          parentPort.postMessage(order, [])
        }
      })
  }

  function writeAll(descriptor, bytes) {
    for (let written = 0; written < bytes.length;) written += fs.writeSync(descriptor, bytes, written)
  }

  function tell(notice) {
    writeAll(3, Buffer.from(`${JSON.stringify(notice)}\n`))
  }

  /** Without the stream's own state, which an interrupt in the middle of a write would leave stuck. */
  function writeDirectly(stream) {
    stream._handle?.setBlocking?.(true)
    stream.write = (chunk, ...rest) => {
      writeAll(
        stream.fd,
        typeof chunk === 'string' ? Buffer.from(chunk, typeof rest[0] === 'string' ? rest[0] : 'utf8') : chunk,
      )
      if (typeof rest.at(-1) === 'function') process.nextTick(rest.at(-1))
      return true
    }
  }

  function asJson(value) {
    const isPlain = Array.isArray(value) || (value && Object.getPrototypeOf(value) === Object.prototype)
    try {
      return isPlain ? JSON.parse(JSON.stringify(value)) : undefined
    } catch {
      // It has a cycle or a bigint.
      return undefined
    }
  }

  function show(value, isLastValue = false) {
    tell({ type: 'result', data: { 'text/plain': inspect(value), 'application/json': asJson(value) }, isLastValue })
  }

  /** `display(value)` shows it as a last expression is shown, and `display(data, type)` as that MIME type. */
  globalThis.display = (value, type) => {
    if (type === undefined) return show(value)
    tell({
      type: 'result',
      data: { [type]: types.isUint8Array(value) ? Buffer.from(value).toString('base64') : value },
    })
  }

  function describe(thrown) {
    const cut = (text) => String(text).slice(0, MAX_TEXT_LENGTH)
    if (!(types.isNativeError(thrown) || thrown instanceof Error))
      return { name: 'Error', message: cut(typeof thrown === 'string' ? thrown : inspect(thrown)), traceback: '' }
    const stack = (thrown.stack ?? '').replace(/\n +at (Session\.post |\S* ?\(?node:inspector)[^]*/, '')
    return { name: cut(thrown.name).slice(0, 200), message: cut(thrown.message), traceback: cut(stack) }
  }

  function end(cell, error) {
    if (cell === null || current !== cell) return
    // First, since a termination may come at any point: the agent passes over a second notice.
    tell({ type: 'ended', error })
    current = null
    session.post('Runtime.releaseObjectGroup', { objectGroup: 'cell' })
  }

  /** The inspector only describes a value, so it is made to pass the value itself to a function. */
  const HAND = Symbol.for('catnap.hand')
  Object.defineProperty(globalThis, HAND, { value: (value) => void (handed = value) })
  let globalId
  function valueOf({ objectId, value, unserializableValue }) {
    const functionDeclaration = `function (value) { this[Symbol.for('${HAND.description}')](value) }`
    const given = [{ objectId, value, unserializableValue }]
    session.post('Runtime.callFunctionOn', { objectId: globalId, functionDeclaration, arguments: given })
    return handed
  }

  async function finish(cell, { result, exceptionDetails }) {
    if (current !== cell) return
    try {
      if (exceptionDetails) return end(cell, describe(valueOf(exceptionDetails.exception ?? result)))
      const value = await Promise.resolve(valueOf(result))
      if (value !== undefined && current === cell) show(value, true)
      end(cell, null)
    } catch (thrown) {
      end(cell, describe(thrown))
    }
  }

  /** V8's own generator cannot be seeded again, so a clone's numbers come from the kernel. */
  const randomPool = { words: new BigUint64Array(512), left: 0, builtIn: Math.random }
  function freshRandom() {
    if (randomPool.left === 0) {
      const source = fs.openSync('/dev/urandom')
      fs.readSync(source, randomPool.words)
      fs.closeSync(source)
      randomPool.left = randomPool.words.length
    }
    return Number(randomPool.words[--randomPool.left] >> 11n) / 2 ** 53
  }

  function loadModulesFrom(folder) {
    const loader = new Module(`${folder}/cell.cjs`)
    loader._compile('module.exports = (name, options) => import(name, options)', loader.id)
    Object.defineProperty(globalThis, '$import', { value: loader.exports, configurable: true })
    globalThis.require = Module.createRequire(loader.id)
  }

  const IMPORT = /(?<![\w$.])import(?:\s*\(|\s*(?:([\w$*{][\w\s$*{},]*?)\s*\bfrom\s*)?('[^'\n]+'|"[^"\n]+"))/g
  const MAX_IMPORTS = 200
  const AsyncFunction = (async () => {}).constructor

  /** It keeps the lines where they were. */
  function asCall([whole, bindings, name]) {
    if (name === undefined) return `$${whole}`
    const [, first, all, named] = /^([\w$]+)?[\s,]*(?:\*\s*as\s+([\w$]+)|\{([^]*)\})?/.exec(bindings ?? '')
    const patterns = [first && `{ default: ${first} }`, all, named && `{ ${named.replaceAll(/\s+as\s+/g, ': ')} }`]
    const loads = patterns.filter(Boolean).map((pattern) => `${pattern} = await $import(${name})`)
    const statement = loads.length > 0 ? `var ${loads.join(', ')};` : `void await $import(${name});`
    return statement.replaceAll('\n', ' ') + whole.replaceAll(/[^\n]/g, '')
  }

  /** Node gives the inspector's code no way to import. What still compiles with a stray "@" before it is a string or a comment. */
  function withImportsAsCalls(code) {
    const found = [...code.matchAll(IMPORT)].slice(0, MAX_IMPORTS)
    const rewritten = (textOf) =>
      found.reduceRight(
        (text, each) => text.slice(0, each.index) + textOf(each) + text.slice(each.index + each[0].length),
        code,
      )
    const isText = (match) => {
      try {
        return Boolean(AsyncFunction(rewritten((each) => (each === match ? '@' : '') + asCall(each))))
      } catch {
        return false
      }
    }
    return rewritten((match) => (isText(match) ? match[0] : asCall(match)))
  }

  /** As in a console, `{ a: 1 }` is an object and not a block. */
  function withObjectAsValue(code) {
    try {
      return /^\s*\{[^]*\}\s*$/.test(code) && AsyncFunction(`(${code})`) ? `(${code})` : code
    } catch {
      return code
    }
  }

  function prepare({ env = {}, cwd, reseed }) {
    for (const [name, value] of Object.entries(env)) {
      if (value === null) delete process.env[name]
      else process.env[name] = value
    }
    if (cwd && fs.existsSync(cwd)) {
      process.chdir(cwd)
      loadModulesFrom(cwd)
    }
    if (reseed) randomPool.left = 0
    if (reseed && Math.random === randomPool.builtIn) Math.random = freshRandom
  }

  function run(order) {
    const cell = (current = ++count)
    prepare(order)
    tell({ type: 'began' })
    const expression = `${withObjectAsValue(withImportsAsCalls(order.code))}\n//# sourceURL=cell-${cell}`
    session.post('Runtime.evaluate', { expression, replMode: true, objectGroup: 'cell' }, (failure, answer) => {
      // A failure is a termination, which the interrupt reports.
      if (!failure) setImmediate(() => void finish(cell, answer))
    })
  }

  function interrupt() {
    end(current, { name: 'Interrupted', message: 'The code was interrupted.', traceback: '' })
    Atomics.add(heard, 0, 1)
    Atomics.notify(heard, 0)
  }

  loadModulesFrom(process.cwd())
  session.connect()
  session.post('Runtime.evaluate', { expression: 'globalThis' }, (_, { result }) => (globalId = result.objectId))
  for (const stream of [process.stdout, process.stderr]) writeDirectly(stream)
  process.on('uncaughtException', (error) => console.error('Uncaught', error))
  new Worker(`(${String(readOrders)})()`, { eval: true, workerData: heard, execArgv: [] })
    .on('message', (order) => (order.interrupt ? interrupt() : run(order)))
    .on('exit', () => process.exit(1))
})()
