// Runs in workerd, around the Worker's real bundle, and does what Cloudflare would at limits that workerd lacks.
import { AsyncLocalStorage } from 'node:async_hooks'
import { inRange, parseAddress, parseRange } from '../../protocol/host-names.ts'
import { Slots } from '../../protocol/slots.ts'
import { CLOUDFLARE, TOO_SOON } from './limits.ts'

/** Of one request to the Worker, or of all those to one object. */
const scopes = new AsyncLocalStorage()
const guarded = new WeakSet()
const encoder = new TextEncoder()

function newScope(env) {
  return { env, connections: new Slots(CLOUDFLARE.awaitingHeaders) }
}

/** Logged too, since the Worker may catch the error and go on. */
function violate(what) {
  const error = new Error(`${what}, which is past Cloudflare's limit`)
  console.error(JSON.stringify({ level: 'error', msg: error.message, stack: error.stack }))
  throw error
}

function atMost(limit, amount, what) {
  if (amount > CLOUDFLARE[limit]) violate(`${what}: ${amount}`)
}

/** The least that a value takes when it is stored. */
function bytesOf(value) {
  if (typeof value === 'string') return encoder.encode(value).length
  if (typeof value !== 'object' || value === null) return 1
  if ('byteLength' in value) return value.byteLength
  const parts = Array.isArray(value) ? value : Symbol.iterator in value ? [...value] : Object.entries(value)
  return parts.reduce((sum, part) => sum + bytesOf(part), 0)
}

/** Puts checks before methods, for every object of this one's class. */
function before(object, checks) {
  const prototype = Object.getPrototypeOf(object)
  if (guarded.has(prototype)) return
  guarded.add(prototype)
  for (const [name, check] of Object.entries(checks)) {
    const method = prototype[name]
    prototype[name] = function (...args) {
      return check.apply(this, args) ?? method.apply(this, args)
    }
  }
}

function checkValues(...values) {
  atMost('boundParameters', values.length, 'bound parameters')
  atMost('rowBytes', bytesOf(values), 'bytes in a row')
}

function checkStatement(sql) {
  atMost('statementBytes', bytesOf(sql), 'bytes of SQL')
}

function guardDatabase(database) {
  before(database.prepare('SELECT 1'), { bind: checkValues })
  before(database, {
    prepare(sql) {
      checkStatement(sql)
      if (/^\s*(begin|savepoint)\b/i.test(sql)) violate('a transaction in D1')
      const scope = scopes.getStore()
      if (scope?.queries !== undefined) atMost('queriesPerRequest', ++scope.queries, 'queries in a request')
    },
  })
}

function guardBucket(bucket) {
  const writtenAtMs = new Map()
  before(bucket, {
    put(key) {
      atMost('keyBytes', bytesOf(key), "bytes in R2's key")
      for (const [old, atMs] of writtenAtMs) {
        if (Date.now() - atMs < CLOUDFLARE.writeIntervalMs) break
        writtenAtMs.delete(old)
      }
      // R2's own answer, which a caller may wait out.
      if (writtenAtMs.has(key)) return Promise.reject(new Error(TOO_SOON))
      writtenAtMs.set(key, Date.now())
    },
    delete: (keys) => atMost('keysPerDelete', [keys].flat().length, 'keys in a delete'),
  })
}

function guardBindings(env) {
  if (guarded.has(Object.getPrototypeOf(env.BLOBS))) return
  guardDatabase(env.DATABASE)
  guardBucket(env.BLOBS)
}

function guardStorage(storage) {
  const put = (key, value) => atMost('rowBytes', bytesOf([key, value]), 'bytes in a row')
  before(storage.kv, { put })
  before(storage, { put })
  before(storage.sql, { exec: (sql, ...values) => (checkStatement(sql), checkValues(...values)) })
}

/** A local platform's hosts are on loopback, and its operator may open ranges. A deployment has neither. */
function checkTarget(url, env) {
  const address = parseAddress(url.hostname.replaceAll(/^\[|\]$/g, ''))
  const local = ['127.0.0.1/32', ...(env?.OPEN_RANGES ?? '').split(',')].map(parseRange)
  if (address && !local.some((range) => range && inRange(address, range))) violate(`a fetch to the address ${url.host}`)
  atMost('urlBytes', url.href.length, 'bytes in a URL')
}

const realFetch = globalThis.fetch

async function fetchUnlessSilent(input, init) {
  const { promise: cut, resolve } = Promise.withResolvers()
  const timer = setTimeout(() => resolve(new Response('error code: 524', { status: 524 })), CLOUDFLARE.silentOriginMs)
  try {
    return await Promise.race([realFetch(input, init), cut])
  } finally {
    clearTimeout(timer)
  }
}

/** As on Cloudflare, a seventh connection waits until one of the six has its headers. */
globalThis.fetch = async (input, init) => {
  const scope = scopes.getStore()
  checkTarget(new URL(input instanceof Request ? input.url : input), scope?.env)
  atMost('headerBytes', bytesOf(new Headers(init?.headers ?? input.headers)), 'bytes of headers')
  return scope ? scope.connections.use(() => fetchUnlessSilent(input, init)) : fetchUnlessSilent(input, init)
}

export function limitHandler(handler) {
  return {
    ...handler,
    async fetch(request, env, context) {
      if (Number(request.headers.get('Content-Length')) > CLOUDFLARE.requestBytes) {
        // Read first, or the sender would see a broken pipe and no reason.
        await request.body.pipeTo(new WritableStream())
        return new Response('413 Request Entity Too Large', { status: 413 })
      }
      guardBindings(env)
      return scopes.run({ ...newScope(env), queries: 0 }, () => handler.fetch(request, env, context))
    },
  }
}

export function limitObject(Base) {
  const ownScopes = new WeakMap()
  class Limited extends Base {
    constructor(state, env) {
      guardBindings(env)
      guardStorage(state.storage)
      ownScopes.set(state, newScope(env))
      super(state, env)
    }
  }
  for (const [name, { value: method }] of Object.entries(Object.getOwnPropertyDescriptors(Base.prototype))) {
    if (name === 'constructor' || typeof method !== 'function') continue
    Limited.prototype[name] = function (...args) {
      return scopes.run(ownScopes.get(this.ctx), () => method.apply(this, args))
    }
  }
  return Limited
}
