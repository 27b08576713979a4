//! The heap usage of outlier detection and clustering is independent of the row count.

use std::convert::Infallible;
use strongroom_mining::{TrainedModel, TrainingConfig, TrainingRowSource};
use strongroom_protocol::column::{Batch, Column};
use strongroom_protocol::model_spec::ModelSpec;
use strongroom_protocol::types::{Field, Type, Value};
use strongroom_protocol::unsupervised::{UnsupervisedConfig, UnsupervisedTask};

const TYPES: [Type; 3] = [Type::BigInt, Type::Text { chars: 9 }, Type::Text { chars: 9 }];

struct CountingSource(Vec<Batch>, usize);

impl TrainingRowSource for CountingSource {
    type Error = Infallible;

    fn scan(&mut self, visit: &mut dyn FnMut(&Batch)) -> Result<(), Infallible> {
        self.1 += 1;
        self.0.iter().for_each(visit);
        Ok(())
    }
}

#[test]
fn unsupervised_training_scans_once_within_memory_limit() {
    let mut columns = TYPES.map(Column::empty);
    for row in 0..100_000 {
        let values = [
            Value::Int(row * row % 9973),
            Value::Text((row % 7).to_string()),
            Value::Text(row.to_string()),
        ];
        columns.iter_mut().zip(&values).for_each(|(column, value)| column.push(value));
    }
    let batch = Batch::new(100_000, columns);
    let fields = &TYPES.map(|ty| Field { name: "x".into(), ty, nullable: true });
    for task in [
        UnsupervisedTask::Outliers { rounds: 50 },
        UnsupervisedTask::Clusters { k: 3, scale: true },
    ] {
        for (memory, model_memory) in [(256 << 10, 256 << 10), (3 << 20, 100 << 10)] {
            let spec = ModelSpec::Unsupervised(UnsupervisedConfig {
                task,
                features: vec![0, 1, 2],
                seed: None,
            });
            let config =
                TrainingConfig { fields, seed: 1, max_rows: 1 << 30, memory, model_memory };
            let mut rows = CountingSource(batch.chunks(256).collect(), 0);
            let mut model = None;
            let heap = allocation_counter::measure(|| {
                model = TrainedModel::train(&spec, config, &mut rows).ok()
            });
            assert_eq!((model.unwrap().get_error(), rows.1), (None, 1));
            assert!(heap.bytes_max as usize <= memory, "{task:?}: {heap:?}");
            assert!(heap.bytes_current as usize <= model_memory, "{task:?}: {heap:?}");
        }
    }
}
