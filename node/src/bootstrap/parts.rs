//! The wiring: every part of a node is built here, lowest layer first, and handed the parts that it
//! uses.
//!
//! Only `bootstrap` has [`Parts`]. No part can reach another through it.

use std::sync::Arc;

use tonic::service::Routes;
use withy_model::GroupId;
use withy_store::Store;

use crate::cluster::{LiveTokens, ViewCache};
use crate::context::Context;
use crate::control::purge::Purger;
use crate::control::{
    Catalog, Controller, ImportReaper, IndexBuilder, Operator, Recovery, Verifier,
};
use crate::dispatch::Dispatcher;
use crate::gateway::Gateway;
use crate::handle::{HandleParts, Mounted, NodeHandle};
use crate::locks::Locks;
use crate::replica::leader::Reconciler;
use crate::replica::{
    DiskAdmission, Launcher, RaftPeers, Registry, Replica, SnapshotReceiver, SnapshotSender, jobs,
};
use crate::reshape::{self, Reshaper, Trimmer};
use crate::routing::{Clocks, Greeter, LocalReplicas, MetaClient, Reports, Router};
use crate::server::{
    Access, CatalogService, ClusterService, Guard, HealthService, KvService, Metrics, PeerService,
    Readiness, RequestMetrics, Server, Web,
};
use crate::transport::handshake::PeerCheck;
use crate::transport::{AddressBook, Transport};
use crate::txn::{Expirer, IntentResolver, Janitor, Sweeper, Writer};
use crate::watch::{Histories, Watches};

/// The parts that several others use.
pub(super) struct Parts {
    pub context: Arc<Context>,
    store: Arc<Store>,
    view: Arc<ViewCache>,
    tokens: Arc<LiveTokens>,
    addresses: Arc<AddressBook>,
    transport: Arc<Transport>,
    router: Arc<Router>,
    pub meta: Arc<MetaClient>,
    pub reports: Reports,
    pub registry: Arc<Registry>,
    admission: Arc<DiskAdmission>,
    snapshots: Arc<SnapshotReceiver>,
    resolver: Arc<IntentResolver>,
    pub expirer: Arc<Expirer>,
    /// The router holds it only weakly.
    dispatcher: Arc<Dispatcher>,
    gateway: Arc<Gateway>,
}

impl Parts {
    pub fn new(context: Arc<Context>, store: Arc<Store>, view: Arc<ViewCache>) -> Self {
        let tokens = Arc::new(LiveTokens::new(view.clone()));
        let addresses = Arc::new(AddressBook::new(context.clone(), view.clone()));
        let transport = Arc::new(Transport::new(
            context.clone(),
            view.clone(),
            addresses.clone(),
        ));

        let router = Arc::new(Router::new(
            context.clone(),
            view.clone(),
            transport.clone(),
        ));
        let meta = Arc::new(MetaClient::new(view.clone(), router.clone()));
        let reports = Reports::new(router.clone(), meta.clone());

        let registry = Arc::<Registry>::default();
        let admission = Arc::new(DiskAdmission::new(
            context.id,
            view.clone(),
            store.disk.clone(),
        ));
        let snapshots = Arc::new(SnapshotReceiver::new(
            context.clone(),
            view.clone(),
            store.clone(),
            registry.clone(),
        ));

        let resolver = Arc::new(IntentResolver::new(context.clone(), router.clone()));
        let expirer = Arc::new(Expirer {
            router: router.clone(),
            clocks: Arc::new(Clocks::new(context.id, router.clone())),
        });
        let dispatcher = Arc::new(Dispatcher {
            scrubs: Arc::default(),
            context: context.clone(),
            store: store.clone(),
            registry: registry.clone(),
            snapshots: snapshots.clone(),
            resolver: resolver.clone(),
            expirer: expirer.clone(),
            writer: Writer {
                expirer: expirer.clone(),
                context: context.clone(),
                admission: admission.clone(),
                resolver: resolver.clone(),
            },
        });
        let local: Arc<dyn LocalReplicas> = dispatcher.clone();
        router.attach(Arc::downgrade(&local));

        let gateway = Arc::new(Gateway::new(
            context.clone(),
            router.clone(),
            meta.clone(),
            reports.clone(),
        ));
        Self {
            context,
            store,
            view,
            tokens,
            addresses,
            transport,
            router,
            meta,
            reports,
            registry,
            admission,
            snapshots,
            resolver,
            expirer,
            dispatcher,
            gateway,
        }
    }

    fn histories(&self) -> Histories {
        Histories {
            router: self.router.clone(),
            meta: self.meta.clone(),
            reports: self.reports.clone(),
        }
    }

    /// Gives each replica that starts the jobs of its leader. A new job is added here.
    fn job_starter(&self) -> impl Fn(&Arc<Replica>) + Send + Sync + use<> {
        let context = self.context.clone();
        let view = self.view.clone();
        let meta = self.meta.clone();
        let reports = self.reports.clone();
        let resolver = self.resolver.clone();
        let expirer = self.expirer.clone();
        let gateway = self.gateway.clone();
        let reshaping = reshape::Parts {
            context: context.clone(),
            meta: meta.clone(),
            gateway: gateway.clone(),
            histories: self.histories(),
        };
        move |replica| {
            let reconciler = Reconciler::new(context.clone(), meta.clone(), reports.clone());
            jobs::spawn(&context, &view, replica, reconciler);
            let janitor = Janitor {
                resolver: resolver.clone(),
            };
            jobs::spawn(&context, &view, replica, janitor);
            let sweeper = Sweeper {
                context: context.clone(),
                expirer: expirer.clone(),
                meta: meta.clone(),
            };
            jobs::spawn(&context, &view, replica, sweeper);
            if replica.group.id == GroupId::META {
                let controller =
                    Controller::new(meta.clone(), reports.clone(), context.settings.repair_after);
                jobs::spawn(&context, &view, replica, controller);
                let builder = IndexBuilder {
                    context: context.clone(),
                    meta: meta.clone(),
                    reports: reports.clone(),
                    gateway: gateway.clone(),
                };
                jobs::spawn(&context, &view, replica, builder);
                let reaper = ImportReaper::new(meta.clone(), reports.clone());
                jobs::spawn(&context, &view, replica, reaper);
                jobs::spawn(&context, &view, replica, Reshaper::new(reshaping.clone()));
                jobs::spawn(&context, &view, replica, Trimmer(reshaping.clone()));
            }
        }
    }

    pub fn launcher(&self) -> Launcher {
        let snapshots = SnapshotSender::new(
            self.context.clone(),
            self.view.clone(),
            self.store.clone(),
            self.addresses.clone(),
            self.reports.clone(),
            self.registry.clone(),
        );
        Launcher {
            context: self.context.clone(),
            view: self.view.clone(),
            store: self.store.clone(),
            router: self.router.clone(),
            registry: self.registry.clone(),
            peers: Arc::new(RaftPeers {
                transport: self.transport.clone(),
                admission: self.admission.clone(),
                snapshots,
            }),
            on_start: Box::new(self.job_starter()),
        }
    }

    pub fn greeter(&self) -> Greeter {
        Greeter {
            context: self.context.clone(),
            addresses: self.addresses.clone(),
            meta: self.meta.clone(),
            tokens: self.tokens.clone(),
        }
    }

    pub fn handle(&self) -> NodeHandle {
        NodeHandle::new(HandleParts {
            context: self.context.clone(),
            disk: self.store.disk.clone(),
            transport: self.transport.clone(),
            meta: self.meta.clone(),
            reports: self.reports.clone(),
            registry: self.registry.clone(),
            resolver: self.resolver.clone(),
            gateway: self.gateway.clone(),
            catalog: Catalog::new(self.meta.clone(), self.reports.clone()),
            short_turns: Default::default(),
            serials: Default::default(),
            router: self.router.clone(),
        })
    }

    pub fn server(&self, mounted: Option<Mounted>, memory_bytes: u64) -> Server {
        let Self {
            context,
            store,
            view,
            tokens,
            router,
            meta,
            reports,
            registry,
            gateway,
            ..
        } = self;
        let door = mounted.as_ref().and_then(|it| it.door.clone());
        let queries = mounted.as_ref().map(|it| it.queries.clone());
        let (routes, gauges) = mounted
            .map(|it| {
                context.columns.set(it.forget_columns).ok();
                (it.routes, it.gauges)
            })
            .unzip();
        let requests = Arc::<RequestMetrics>::default();
        let check = Arc::new(PeerCheck::new(
            context.clone(),
            view.clone(),
            self.addresses.clone(),
        ));
        let access = Access {
            context: context.clone(),
            meta: meta.clone(),
            tokens: tokens.clone(),
        };
        let guard = Guard::new(
            context.clone(),
            view.clone(),
            access,
            check.clone(),
            requests.clone(),
            memory_bytes,
        );
        let operator = Operator::new(meta.clone(), reports.clone());
        let readiness = Arc::new(Readiness {
            context: context.clone(),
            store: store.clone(),
            registry: registry.clone(),
            meta: meta.clone(),
        });
        let metrics = Metrics {
            context: context.clone(),
            view: view.clone(),
            disk: store.disk.clone(),
            registry: registry.clone(),
            requests,
            peer_calls: self.transport.calls.clone(),
            mounted: gauges,
        };
        let watches = Arc::new(Watches::new(
            context.clone(),
            gateway.clone(),
            self.histories(),
        ));
        let locks = Arc::new(Locks {
            context: context.clone(),
            meta: meta.clone(),
            gateway: gateway.clone(),
            catalog: Catalog::new(meta.clone(), reports.clone()),
            watches: watches.clone(),
        });
        Server {
            context: context.clone(),
            kv: KvService {
                cluster: context.cluster,
                watches,
                locks,
                gateway: gateway.clone(),
                guard: guard.clone(),
                reads: Arc::default(),
            },
            catalog: CatalogService {
                meta: meta.clone(),
                catalog: Catalog::new(meta.clone(), reports.clone()),
            },
            cluster: ClusterService {
                context: context.clone(),
                router: router.clone(),
                meta: meta.clone(),
                reports: reports.clone(),
                operator: operator.clone(),
                purger: Purger {
                    router: router.clone(),
                    meta: meta.clone(),
                    reports: reports.clone(),
                },
                verifier: Verifier {
                    router: router.clone(),
                    meta: meta.clone(),
                    gateway: gateway.clone(),
                },
                recovery: Recovery::new(
                    context.clone(),
                    store.clone(),
                    router.clone(),
                    meta.clone(),
                    reports.clone(),
                ),
            },
            health: HealthService::new(context.clone(), readiness.clone(), routes.is_some()),
            peer: PeerService {
                context: context.clone(),
                view: view.clone(),
                tokens: tokens.clone(),
                check,
                registry: registry.clone(),
                snapshots: self.snapshots.clone(),
                dispatcher: self.dispatcher.clone(),
                operator,
            },
            web: Web::new(
                context.clone(),
                reports.clone(),
                readiness,
                metrics,
                queries,
            ),
            guard,
            door,
            mounted: routes.unwrap_or_else(Routes::default),
        }
    }
}
