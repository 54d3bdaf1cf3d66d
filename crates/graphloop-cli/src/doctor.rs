//! `graphloop doctor`: what each backend offers on this machine.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, ensure};
use graphloop::{Backend, Device, Lowering};
use serde::Serialize;

use crate::args::Common;
use crate::output;

#[derive(Serialize)]
struct Findings {
    version: &'static str,
    /// The backend that the other commands take, given the same options.
    backend: Option<&'static str>,
    backends: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    name: &'static str,
    available: bool,
    #[serde(flatten)]
    detail: Detail,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Detail {
    Found {
        device: String,
        driver: String,
        features: BTreeMap<&'static str, bool>,
        lowerings: Vec<&'static str>,
    },
    Missing {
        reason: String,
    },
}

pub fn run(common: &Common) -> Result<()> {
    let asked = common.backend().map_or(Backend::ALL.to_vec(), |backend| vec![backend]);
    let opened: Vec<_> = asked.iter().map(|&backend| common.open(backend)).collect();
    let taken = opened.iter().flatten().next();
    let backends = asked.iter().zip(&opened).map(|(backend, device)| Finding {
        name: backend.name(),
        available: device.is_ok(),
        detail: device.as_ref().map_or_else(missing, found),
    });
    let findings = Findings {
        version: env!("CARGO_PKG_VERSION"),
        backend: taken.map(|device| device.backend().name()),
        backends: backends.collect(),
    };
    output::print(&findings, common.json)?;
    ensure!(taken.is_some(), "the {} backend is not available", asked[0]);
    taken.map_or(Ok(()), |device| common.check_lowering(device))
}

fn found(device: &Device) -> Detail {
    let features = device.features();
    let allowed = Lowering::ALL.iter().filter(|&&it| it != Lowering::Auto && device.allows(it));
    Detail::Found {
        device: device.name().into(),
        driver: device.driver_version().into(),
        features: BTreeMap::from([
            ("conditional_nodes", features.conditional_nodes),
            ("switch_nodes", features.switch_nodes),
            ("device_updatable_nodes", features.device_updatable_nodes),
            ("early_launch", features.early_launch),
            ("update_in_place", features.update_in_place),
        ]),
        lowerings: allowed.map(|lowering| lowering.name()).collect(),
    }
}

fn missing(error: &graphloop::Error) -> Detail {
    // The first line only says that a device was being opened, and where in this program.
    let text = error.to_string();
    let cause = text.split_once('\n').map_or(text.as_str(), |(_, cause)| cause);
    Detail::Missing { reason: cause.lines().map(str::trim).collect::<Vec<_>>().join("\n") }
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "graphloop {}", self.version)?;
        for Finding { name, detail, .. } in &self.backends {
            match detail {
                Detail::Missing { reason } => {
                    writeln!(f, "\n{name}: not available\n  {}", reason.replace('\n', "\n  "))?;
                }
                Detail::Found { device, driver, features, lowerings } => {
                    writeln!(f, "\n{name}: {device} ({driver})")?;
                    for (feature, &has) in features {
                        let answer = if has { "yes" } else { "no" };
                        writeln!(f, "  {:24}{answer}", feature.replace('_', " "))?;
                    }
                    writeln!(f, "  {:24}{}", "lowerings", lowerings.join(", "))?;
                }
            }
        }
        self.backend.map_or(Ok(()), |name| writeln!(f, "\njacobi and bench run on {name}."))
    }
}
