import { z } from 'zod'
import { Cidr, HostPattern, parseAddress } from './host-names.ts'

const Amount = z.number().int().nonnegative()
const Ratio = z.number().positive()

/** How an operator sets up one hostd. docs/hosts.md describes each option. */
export const HostOptions = z.strictObject({
  name: z.string(),
  /** All of the host's state. */
  folder: z.string(),
  workerUrl: z.url(),
  /** The JSON file in which set-up lists the guest's files. */
  guestFiles: z.string(),
  listen: z.string().default('127.0.0.1'),
  port: Amount.max(65_535).default(0),
  /** Where the Worker reaches this host. By default, the address that it listens on. */
  url: z
    .url()
    .refine((url) => URL.parse(url)?.pathname === '/', 'must have no path')
    .optional(),
  /** Where it answers /health and /metrics, which take no key. Null for nowhere. */
  monitorPort: Amount.min(1).max(65_535).nullable().default(null),
  monitorListen: z.string().default('127.0.0.1'),
  /** A cgroup of version 2 that has been delegated for the VMMs. Where it does not exist, theirs are at the root. */
  cgroup: z.string().startsWith('/sys/fs/cgroup/').optional(),
  accelerator: z.enum(['auto', 'kvm', 'tcg']).default('auto'),
  cpuModel: z
    .string()
    .refine((model) => !/^(host|max)\b/.test(model), 'must name a model, so that snapshots can move between hosts')
    .optional(),
  memoryMiB: Amount.optional(),
  memoryOvercommit: Ratio.default(1),
  cpuOvercommit: Ratio.optional(),
  diskOvercommit: Ratio.optional(),
  minFreeDiskMiB: Amount.default(1024),
  /** The least time between a sandbox's automatic uploads, and between its background checkpoints. Null for none. */
  uploadSeconds: Amount.min(1).nullable().default(60),
  /** A sandbox that has not run for this long is left to R2 alone. */
  archiveSeconds: Amount.min(1).default(7 * 86_400),
  frozenBudgetMiB: Amount.optional(),
  baseBudgetMiB: Amount.default(20_480),
  parkedVmms: Amount.max(1000).default(8),
  spareVms: Amount.max(1000).default(4),
  /** Whether to use the kernel's tracking of writes to a guest's memory, where it has that. */
  tracksWrites: z.boolean().default(true),
  ioMiBPerSecond: Amount.min(1).default(1024),
  ioOperationsPerSecond: Amount.min(1).default(50_000),
  /** Ranges that are closed to guests unless they are listed here. */
  allowEgress: z.array(Cidr).default([]),
  /** Fixed answers for the resolver. A name may have several, and may be a wildcard. */
  resolve: z
    .array(z.object({ name: HostPattern, address: z.string().refine(parseAddress, 'must be an IP address') }))
    .default([]),
  /** Each an address, with or without a port. By default those of /etc/resolv.conf. */
  dnsServers: z.array(z.string()).default([]),
  /** Whether the proxy of CATNAP_EGRESS_PROXY is given names, and not the addresses that hostd found. */
  egressProxyResolves: z.boolean().default(false),
})
export type HostOptions = z.infer<typeof HostOptions>
export type HostOptionsInput = z.input<typeof HostOptions>

/** The options as a file, which `catnap host install` writes. */
export const HostConfig = HostOptions.extend({ format: z.literal(1) })
export type HostConfig = z.infer<typeof HostConfig>
