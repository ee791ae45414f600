DROP TABLE `usage`;--> statement-breakpoint
ALTER TABLE `projects` ADD `requests_per_minute` integer DEFAULT 120000 NOT NULL;--> statement-breakpoint
ALTER TABLE `projects` ADD `creates_per_minute` integer DEFAULT 10000 NOT NULL;--> statement-breakpoint
ALTER TABLE `projects` ADD `monthly_spend_cap_usd` real;