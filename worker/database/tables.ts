// After a change here, `npm run migrations` writes the SQL. Times are Unix milliseconds.
import { isNotNull } from 'drizzle-orm'
import { index, integer, real, sqliteTable, text } from 'drizzle-orm/sqlite-core'

export const projects = sqliteTable('projects', {
  id: text('id').primaryKey(),
  name: text('name').notNull(),
  maxSandboxes: integer('max_sandboxes').notNull(),
  requestsPerMinute: integer('requests_per_minute').notNull().default(120_000),
  createsPerMinute: integer('creates_per_minute').notNull().default(10_000),
  monthlySpendCapUsd: real('monthly_spend_cap_usd'),
  createdAt: integer('created_at').notNull(),
})

export const keys = sqliteTable(
  'keys',
  {
    id: text('id').primaryKey(),
    projectId: text('project_id')
      .notNull()
      .references(() => projects.id),
    name: text('name').notNull(),
    role: text('role', { enum: ['viewer', 'developer', 'admin'] }).notNull(),
    hash: text('hash').notNull().unique(),
    hint: text('hint').notNull(),
    createdAt: integer('created_at').notNull(),
    revokedAt: integer('revoked_at'),
  },
  (table) => [index('keys_by_project').on(table.projectId, table.createdAt, table.id)],
)

export const hosts = sqliteTable('hosts', {
  id: text('id').primaryKey(),
  name: text('name').notNull().unique(),
  region: text('region').notNull(),
  tokenHash: text('token_hash').notNull().unique(),
  tokenExpiresAt: integer('token_expires_at').notNull(),
  /** The hash of the nonce of the host that used the token. */
  tokenUsedBy: text('token_used_by'),
  createdAt: integer('created_at').notNull(),
})

/** A copy for listing. The Sandbox object owns the facts. */
export const sandboxes = sqliteTable(
  'sandboxes',
  {
    id: text('id').primaryKey(),
    projectId: text('project_id').notNull(),
    state: text('state').notNull(),
    /** The sandbox as the API shows it. */
    json: text('json').notNull(),
    /** What its memory needs of a host, as JSON. Null if it has none. */
    hardware: text('hardware'),
    /** When one of E2B's clients last got its token. Their signed URLs do not say whose they are. */
    e2bTokenAt: integer('e2b_token_at'),
    createdAt: integer('created_at').notNull(),
  },
  (table) => [
    index('sandboxes_by_project').on(table.projectId, table.createdAt, table.id),
    index('sandboxes_by_state').on(table.projectId, table.state, table.createdAt, table.id),
    index('sandboxes_by_e2b_token').on(table.e2bTokenAt, table.id, table.projectId).where(isNotNull(table.e2bTokenAt)),
  ],
)

/** The checkpoints that have memory, so that the operator can be told which hosts they need. */
export const checkpoints = sqliteTable('checkpoints', {
  id: text('id').primaryKey(),
  region: text('region').notNull(),
  hardware: text('hardware').notNull(),
})
